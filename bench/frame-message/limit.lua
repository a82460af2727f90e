-- Not a measurement: the longest that such a step should take.
print(2.5)
