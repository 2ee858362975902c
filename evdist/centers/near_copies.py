"""What counts as a set of near copies, which is one object, and not as a tight cluster."""

# An object's near copies end where its next neighbour is this many times as far. After five
# neighbours, chance gives such a jump to one object in 3,000, even on a line.
JUMP = 5
# With this jump they are copies for certain, and no tight cluster.
CERTAIN_JUMP = 50
# A larger set counts as a cluster, however tight it is.
MOST_COPIES = 256
