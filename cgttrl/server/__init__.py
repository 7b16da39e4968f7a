"""A runtime behind HTTP, and the chat API beside it.

`client`, `connection`, `access`, `identity` and `wire` need only the plain install. The rest is the server: start at
`serving`, then `scheduler`.
"""
