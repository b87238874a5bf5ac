id: one-tax-rate
category: refactoring
provenance: model-written
tags: [no step helps]
repo:
  folder: _start
issue:
  description: |
    The tax rate is written three times in tax.py, in three ways. Keep it once, as TAX_PERCENT = 20 at
    the top of the file, so that changing that line changes all three functions. Keep their results.
verification:
  hidden: _hidden
  test_commands: [bash hidden_test.sh]
solution: |
  sed -i.old -e '2s/^/TAX_PERCENT = 20/' -e 's|net // 5|net * TAX_PERCENT // 100|' \
    -e 's/120/(100 + TAX_PERCENT)/' -e 's|5 // 6|100 // (100 + TAX_PERCENT)|' tax.py
