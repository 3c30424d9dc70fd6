"""One module a topic, each with a `run()` that prints its figures. ci/bench runs them."""
