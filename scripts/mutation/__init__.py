"""The machinery behind scripts/mutate.py, which finds wrong answers that a lab's checks would let through.

A mutant is a right answer with one small change. If it passes every check it has *survived*. Then either the checks
have a gap, or the mutant is *equivalent*: it breaks no rule that the handout or a docstring states.

    mutants.py    which functions are changed, Cosmic Ray's changes, and the name of each mutant
    mistakes.py   the changes that Cosmic Ray does not make
    runner.py     trying one mutant after another, each in a fork
    ledger.py     a lab's instructor/mutants.json: the equivalent mutants, and those that once survived
    command.py    the command line, and the score

Only Cosmic Ray's operators are used. Its own runner starts a test command for each mutant and limits it by the clock,
so it is slow, and on a busy machine it would count a slow run as a kill. None of this goes into a starter.
"""
