"""What each of a grid's keys means to a task, for each way in."""
