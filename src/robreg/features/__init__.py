"""The feature map φ: formulas, their terms, and the state that each learns at fit and replays later."""
