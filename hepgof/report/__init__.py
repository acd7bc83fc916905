"""Plots, the HTML page and the ROOT export."""
