"""The compiled stages: bin, histogram, split, partition, grow, traverse."""
