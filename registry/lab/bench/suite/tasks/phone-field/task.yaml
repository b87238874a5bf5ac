id: phone-field
category: multi-file
provenance: model-written
tags: [no step helps]
repo:
  folder: _start
issue:
  description: |
    Contacts get an optional phone number, which a line of input may give after a second comma.
    `python3 cards.py` then prints it at the end, like `Ann <ann@example.org> tel. 555-0100`. Keep it
    in Contact as `phone`. A contact without one prints as it does now.
verification:
  hidden: _hidden
  test_commands: [bash hidden_test.sh]
solution: |
  echo '    phone: str = ""' >> contact.py
  sed -i.old -e 's/name, email =/fields =/' -e 's/(name, email)/(*fields)/' reader.py
  sed -i.old 's/>")/>" + (f" tel. {contact.phone}" if contact.phone else ""))/' cards.py
