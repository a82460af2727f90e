-- Not a measurement: the most that it should cost.
print(5000)
