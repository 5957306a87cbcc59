"""What is stored, apart from the working state that it is made from."""
