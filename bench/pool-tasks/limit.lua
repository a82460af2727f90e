-- Not a measurement: the most that a task should cost.
print(1000)
