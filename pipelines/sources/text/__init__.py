"""What the formats with a row a line share: finding rows, and cutting them into cells."""
