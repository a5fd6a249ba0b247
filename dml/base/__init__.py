"""What all estimators share: input handling, fitting through the engine, and lazy output."""
