set -e
rm -- "$0"  # The code under test must not read what is expected of it.
diff - <(grep . NOTES.md) <<'END'
## 3.0.0
### Breaking
- remove the old routes
- require a token
### Added
- write CSV files
- sort by any column
### Fixed
- keep the cents in totals
- accept dates like 1.2.2026: day first
END
