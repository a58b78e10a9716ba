"""What a table may hold. Input past these is nearly always the wrong file or the wrong column."""

# The default of the csv module, whose setting is global and so is left alone.
MOST_CELL_CHARACTERS = 131_072
MOST_LINE_CHARACTERS = 16_000_000
MOST_COLUMNS = 25_000
MOST_CLASSES = 250_000
