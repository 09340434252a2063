"""The public methods of `FinalState` by subject. They validate arguments and convert units."""
