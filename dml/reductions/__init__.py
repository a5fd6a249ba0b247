"""What a pass can compute, one statistic a file."""
