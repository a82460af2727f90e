-- Not a measurement: the most that such a step should cost.
print(100)
