- id: registry-verify
  name: Installed skills are approved
  description: Fails if a skill, as staged, is edited or no longer approved. It does not see unstaged edits.
  entry: registry hook pre-commit
  language: python
  # A revocation changes no file.
  always_run: true
  pass_filenames: false
