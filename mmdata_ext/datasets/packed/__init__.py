"""Files that hold many images with their labels. The image datasets recognise them."""

__all__: list[str] = []
