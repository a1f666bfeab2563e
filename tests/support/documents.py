"""Small PDFs and TIFFs."""

from tests.support.helpers import encoded

LETTER, WIDE = "/MediaBox [0 0 612 792]", "/MediaBox [0 0 720 405]"
# The standard handler's entries, with checks that the empty password does not pass.
ENCRYPTED = (
    f"/ID [<00> <00>] /Encrypt << /Filter /Standard /V 1 /R 2 /P -4 "
    f"/O <{'11' * 32}> /U <{'22' * 32}> >>"
)


def pdf_of(pages, trailer="", catalog="", more=(), fonts="", drawing=""):
    """Each page is given by entries of its dictionary. It has text and a slanted, coloured bar.
    `more` are objects that follow those of the pages."""
    kids = " ".join(f"{4 + 2 * n} 0 R" for n in range(len(pages)))
    objects = [
        f"<< /Type /Catalog /Pages 2 0 R {catalog} >>",
        f"<< /Type /Pages /Count {len(pages)} /Kids [{kids}] >>",
        "<< /Type /Font /Subtype /Type1 /BaseFont /Helvetica >>",
    ]
    for n, entries in enumerate(pages):
        text = f"BT /F 30 Tf 40 300 Td (Page {n + 1}) Tj /F 8 Tf 0 -20 Td (Small print) Tj ET"
        content = f"{text} 0.9 0.4 0.1 rg 20 20 m {200 + n % 9 * 40} 90 l 90 200 l f {drawing}"
        objects += [
            f"<< /Type /Page /Parent 2 0 R {entries} /Contents {5 + 2 * n} 0 R "
            f"/Resources << /Font << /F 3 0 R {fonts} >> >> >>",
            f"<< /Length {len(content)} >>\nstream\n{content}\nendstream",
        ]
    objects += more
    body, table = "%PDF-1.4\n", f"xref\n0 {len(objects) + 1}\n0000000000 65535 f \n"
    for number, it in enumerate(objects, 1):
        table += f"{len(body):010} 00000 n \n"
        body += f"{number} 0 obj\n{it}\nendobj\n"
    end = f"trailer\n<< /Size {len(objects) + 1} /Root 1 0 R {trailer} >>\nstartxref\n{len(body)}"
    return f"{body}{table}{end}\n%%EOF\n".encode()


def tiff_of(pages, **options):
    return encoded(pages[0], "TIFF", save_all=True, append_images=pages[1:], **options)


def form_pdf(catalog="/AcroForm << /Fields [6 0 R] >>", field="/FT /Tx /T (a) /V (987.65)"):
    """One page with a filled field."""
    look = "BT /F 20 Tf 2 12 Td (987.65) Tj ET"
    more = [
        f"<< /Subtype /Widget {field} /Rect [20 500 280 540] /F 4 /AP << /N 7 0 R >> >>",
        "<< /Subtype /Form /BBox [0 0 260 40] /Resources << /Font << /F 3 0 R >> >> "
        f"/Length {len(look)} >>\nstream\n{look}\nendstream",
    ]
    return pdf_of([f"{LETTER} /Annots [6 0 R]"], catalog=catalog, more=more)


def pdf_without_its_font(mode=0):
    """Its one letter is Chinese, and PDFium stands in for a simple font with a Latin one."""
    font = "<< /Subtype /TrueType /BaseFont /Rare /Encoding << /Differences [65 /uni4E2D] >> >>"
    return pdf_of(
        [LETTER], more=[font], fonts="/G 6 0 R", drawing=f"BT /G 9 Tf {mode} Tr (A) Tj ET"
    )
