-- Not a measurement: the longest that a task should take.
print(2000)
