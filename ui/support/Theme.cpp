#include "ui/support/Theme.h"

#include <QApplication>
#include <QLabel>
#include <QStyleHints>

#include <array>

namespace seamline {

const Theme& Theme::current() {
    static const Theme light{0xffffff, 0xf4f5f7, 0xdde1e6, 0x1f2430, 0x667085, 0x7b8496, 0x3578d8, 0x168a62,
                             0xd03535, 0xe08a4a, 0xc9684f, 0x5b8fd9, 0x44546a, 0x7f8ea3, 0xb7c1ce};
    static const Theme dark{0x1b1e24, 0x242830, 0x3a404b, 0xe6e9ef, 0x98a2b3, 0x8490a3, 0x4f8fe8, 0x45c496,
                            0xf26d6d, 0xe08a4a, 0xc9684f, 0x5b8fd9, 0xc3ccd9, 0x8d9bb0, 0x596679};
    static const bool isDark = QGuiApplication::styleHints()->colorScheme() == Qt::ColorScheme::Dark;
    return isDark ? dark : light;
}

void Theme::install(QApplication& application) {
    const Theme& theme = current();
    QApplication::setStyle("Fusion");
    QApplication::setFont(uiFont(13));
    QPalette palette(theme.surface, theme.window);
    for (const auto role :
         {QPalette::WindowText, QPalette::Text, QPalette::ButtonText, QPalette::HighlightedText}) {
        palette.setColor(role, theme.ink);
        palette.setColor(QPalette::Disabled, role, theme.tint(theme.ink, 0.4F));
    }
    palette.setColor(QPalette::Base, theme.surface);
    palette.setColor(QPalette::Highlight, theme.tint(theme.accent, 0.2F));
    palette.setColor(QPalette::Accent, theme.accent);
    palette.setColor(QPalette::PlaceholderText, theme.mutedInk);
    QApplication::setPalette(palette);

    application.setStyleSheet(QStringLiteral(R"(
        QMenuBar { background: %2; }
        QSplitter::handle { background: %3; }
        QPushButton { background: %1; border: 1px solid %3; border-radius: 6px; padding: 6px 14px; }
        QLineEdit { background: %1; border: 1px solid %3; border-radius: 6px; padding: 2px 6px; }
        QLineEdit:focus { border-color: %5; }
        QComboBox QLineEdit, QSpinBox QLineEdit { border: none; padding: 0; }
        QPushButton:hover, QPushButton:focus { border-color: %5; outline: none; }
        QPushButton[role="primary"] { background: %5; border-color: %5; color: white; font-weight: bold; }
        QPushButton[role="card"] { border-radius: 10px; }
        QPushButton[role="link"] { border: 1px solid transparent; color: %5; padding: 1px 6px; min-height: 0; }
        QPushButton[role="link"]:hover, QPushButton[role="link"]:focus { border-color: %5; }
        QPlainTextEdit[role="field"] { border: 1px solid %3; border-radius: 6px; }
        QPlainTextEdit[role="field"]:focus { border-color: %5; }
        QDialogButtonBox { dialogbuttonbox-buttons-have-icons: 0; }
        QLabel[role="problem"] { color: %6; }
        QLabel[role="muted"] { color: %4; }
        QLabel[role="heading"] { font-size: 15px; font-weight: bold; }
        QLabel[role="title"] { font-size: 34px; font-weight: bold; }
        QFrame[role="panel"], QTabWidget, QTabBar { background: %1; }
        QFrame[role="banner"] { background: %7; border-bottom: 1px solid %6; }
        QTabWidget::pane, QTreeView, QListWidget, QPlainTextEdit, QScrollArea { border: none; background: %1; }
        QTabBar::tab { background: %1; color: %4; padding: 7px 14px; border-bottom: 2px solid %1; }
        QTabBar::tab:selected { color: palette(text); border-color: %5; }
        QProgressBar { border: none; border-radius: 3px; background: %3; max-height: 6px; }
        QProgressBar::chunk { border-radius: 3px; background: %5; }
        QScrollBar { background: %1; }
        QScrollBar:vertical { width: 10px; }
        QScrollBar:horizontal { height: 10px; }
        QScrollBar::handle { background: %3; border-radius: 3px; margin: 2px; min-height: 24px; min-width: 24px; }
        QScrollBar::handle:vertical { min-width: 0; }
        QScrollBar::handle:horizontal { min-height: 0; }
        QScrollBar::add-line, QScrollBar::sub-line { width: 0; height: 0; }
        QScrollBar::add-page, QScrollBar::sub-page { background: none; }
    )")
                                  .arg(theme.surface.name(), theme.window.name(), theme.line.name(),
                                       theme.mutedInk.name(), theme.accent.name(), theme.bad.name(),
                                       theme.tint(theme.bad, 0.1F).name()));
}

QColor Theme::device(int index) {
    constexpr std::array<QRgb, 6> colors = {0x3f7fd9, 0x1e9e7a, 0xc98517, 0x9d5bd2, 0xd65a8a, 0x2c9bb3};
    return colors[static_cast<size_t>(index) % colors.size()];
}

QColor Theme::tint(const QColor& color, float strength) const {
    return QColor::fromRgbF(std::lerp(surface.redF(), color.redF(), strength),
                            std::lerp(surface.greenF(), color.greenF(), strength),
                            std::lerp(surface.blueF(), color.blueF(), strength));
}

QFont uiFont(int pixels, bool bold) {
    QFont font(QStringList{"Inter", "Roboto"});
    font.setStyleHint(QFont::SansSerif);
    font.setPixelSize(pixels);
    font.setWeight(bold ? QFont::DemiBold : QFont::Normal);
    return font;
}

void drawLabel(QPainter& painter, const QRectF& rect, const QString& text, const QColor& color,
               const QFont& font, Qt::Alignment alignment) {
    painter.setFont(font);
    painter.setPen(color);
    painter.drawText(rect,
                     static_cast<int>(alignment | Qt::AlignVCenter) | Qt::TextSingleLine | Qt::TextDontClip,
                     QFontMetricsF(font).elidedText(text, Qt::ElideRight, rect.width()));
}

void fillRounded(QPainter& painter, const QRectF& rect, const QColor& fill, double radius,
                 const QPen& outline) {
    painter.setPen(outline);
    painter.setBrush(fill);
    painter.drawRoundedRect(rect, radius, radius);
    painter.setBrush(Qt::NoBrush);
}

QLabel* plainLabel(const QString& text, const char* role) {
    auto* label = new QLabel;
    label->setTextFormat(Qt::PlainText);
    label->setText(text);
    label->setProperty("role", role);
    return label;
}

QString plainTip(const QString& text) {
    return "<p style='white-space:pre'>" + text.toHtmlEscaped() + "</p>";
}

} // namespace seamline
