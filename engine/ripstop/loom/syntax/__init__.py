"""From Loom text to a tree: `lexer` cuts tokens, `parser` feeds them to `grammar.lark`, `builder` makes the `tree`."""
