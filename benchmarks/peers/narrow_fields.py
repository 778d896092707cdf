"""The narrow log's columns, and the ids that its tokens get."""

NUMBERS = [f"I{number}" for number in range(1, 14)]
TOKENS = [f"C{number}" for number in range(1, 27)]
COLUMNS = ["label", *NUMBERS, *TOKENS]

MIN_COUNT = 5
MISSING_ID, UNKNOWN_ID, FIRST_ID = 1, 2, 3
