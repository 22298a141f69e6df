"""P5 to P7 between two hosts. Each test leaves both up, and alice logged in to h1."""
