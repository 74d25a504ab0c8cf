"""Messages, certificate JSON, tables and Plotly figures for the app and notebooks."""
