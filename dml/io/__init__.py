"""Users' data and models, in and out."""
