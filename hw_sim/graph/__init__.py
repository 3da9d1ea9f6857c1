"""Reading and checking NIR graphs, and turning them into flat, ordered networks."""
