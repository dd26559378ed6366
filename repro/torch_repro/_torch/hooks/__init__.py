"""What runs inside the user's program. Nothing that goes wrong here may reach that program.

`startup` waits for torch's compiler to be imported, and then activates `session` for `capture`, `explain` for
`explain`, or `applying` for `capture --apply`.
"""
