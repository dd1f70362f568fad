"""What an analyst should know before trusting a fit, in sentences that name the remedy.

Each check asks for an effect that is both large and beyond chance, so clean data raise none.
"""
