"""Phase, tool and triplet labels, as datasets and surgeons write them."""
