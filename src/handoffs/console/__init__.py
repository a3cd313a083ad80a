"""The web console: the ledger's views over HTTP, and the page that draws them."""
