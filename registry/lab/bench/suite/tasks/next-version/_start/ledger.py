VERSION = "2.4.1"
AGENT = "ledger/2.4.1"
