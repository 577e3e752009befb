"""The models that make_paddle_fixtures.py saves."""
