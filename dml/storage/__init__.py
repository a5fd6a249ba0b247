"""Sources of tiles, blocks and on-disk layouts of matrices."""
