-- Not a measurement: the longest that a task should take.
print(1000)
