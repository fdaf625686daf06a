"""From stored records to scores, verdicts and rankings."""
