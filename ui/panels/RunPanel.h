#pragma once

#include "ui/document/RunController.h"

#include <QFrame>

class QLabel;
class QPlainTextEdit;
class QProgressBar;
class QPushButton;

namespace seamline {

class LineChart;

/// A run's options, progress and losses, and then its measurements beside the estimate.
class RunPanel : public QFrame {
    Q_OBJECT

public:
    RunPanel(Document& document, RunController& runs);

private:
    QLayout* buildOptions();
    QPushButton* moreOptions();
    /// A button that picks one of the run's files, or clears it if it is set.
    /// For a folder if `type` is empty.
    QPushButton* fileButton(const QString& label, std::string& file, bool isOutput,
                            const QString& type = tr("Safetensors (*.safetensors)"));
    void showResult();

    Document& m_document;
    RunController& m_runs;
    QProgressBar* m_progress;
    QPlainTextEdit* m_log;
    QLabel* m_result;
    LineChart* m_losses;
};

} // namespace seamline
