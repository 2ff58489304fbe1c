"""Recording a function once and replaying it, which spares the cost of Python."""
