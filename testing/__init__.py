"""Help for the tests of code that builds on Laneway."""
