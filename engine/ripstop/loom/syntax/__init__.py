"""From Loom text to a tree: `lexer` cuts tokens, `parser` follows `grammar.lark`, `builder` makes the `tree`."""
