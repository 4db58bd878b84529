"""The Q-network and its parts: input encoders, torsos, layers and heads."""
