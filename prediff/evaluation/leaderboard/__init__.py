"""The leaderboard: one HTML page from results files."""
