"""What a step may keep beyond its run: one Protocol a module, reached with `current_step().store(TheProtocol)`.

`ripstop.journal.stores` has the class that implements each, in a module of the same name and under the same name.
"""
