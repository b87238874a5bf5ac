from app.files import load, save

__all__ = ["load"]
