"""What outlives the server: records in SQL."""
