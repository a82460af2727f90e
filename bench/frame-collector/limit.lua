-- Not a measurement: 1.25 times the budget.
print(10)
