-- The most that an idle WebSocket should cost.
print(3000)
