"""Tables, plots and HTML, drawn from results."""
