"""The built-in tools. Each module holds one toolkit, or what several of them share."""
