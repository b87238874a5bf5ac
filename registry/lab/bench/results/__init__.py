"""From trial records to scores, statistics and reports."""
