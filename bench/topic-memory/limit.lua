-- Not a measurement: the publisher's string, the message, the decoded string, and one to spare.
print(4 * (16 << 10))
