"""Sources of tiles, blocks and on-disk layouts: the only layer that knows formats."""
